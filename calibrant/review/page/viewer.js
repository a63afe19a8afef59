// Zooms, pans and windows one image, from its own grey levels.

const MOST_ZOOM = 32; // screen pixels for one of the image's

export class Viewer {
  #film = null;
  #windowed = document.createElement("canvas");
  #stale = true;
  #drawing = false;

  constructor(canvas, readout) {
    this.canvas = canvas;
    this.readout = readout;
    new ResizeObserver(() => this.#drawSoon()).observe(canvas);
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    canvas.addEventListener("dblclick", () => this.reset());
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  // Drawn at once, so that no frame has one study's image beside another's draft.
  show(film) {
    this.#film = film?.width ? film : null;
    this.reset();
    this.#draw();
  }

  reset() {
    const { black = 0, white = 255 } = this.#film ?? {};
    // `zoom` is relative to a fit; `x` and `y` are the point in the middle, as shares of the image.
    Object.assign(this, { zoom: 1, x: 0.5, y: 0.5, inverted: false });
    Object.assign(this, { level: (black + white) / 2, width: Math.max(white - black, 1) });
    this.window(0, 1);
  }

  zoomBy(factor) {
    if (!this.#film) return;
    const fit = this.#scale() / this.zoom;
    this.zoom = clamp(this.zoom * factor, Math.min(1, 1 / fit), Math.max(1, MOST_ZOOM / fit));
    this.#drawSoon();
  }

  fullResolution() {
    if (this.#film) this.zoomBy(1 / this.#scale());
  }

  // By CSS pixels.
  pan(right, down) {
    if (!this.#film) return;
    const step = devicePixelRatio / this.#scale();
    this.x = clamp(this.x + (right * step) / this.#film.width, 0, 1);
    this.y = clamp(this.y + (down * step) / this.#film.height, 0, 1);
    this.#drawSoon();
  }

  // Brighter by a share of the window, and with the contrast multiplied.
  window(brighter, contrast) {
    this.level -= brighter * this.width * (this.inverted ? -1 : 1);
    this.width = clamp(this.width / contrast, 1, 2 ** 18);
    this.#stale = true;
    this.#drawSoon();
  }

  invert() {
    this.inverted = !this.inverted;
    this.window(0, 1);
  }

  #wheel(event) {
    event.preventDefault();
    const right = event.offsetX - this.canvas.clientWidth / 2;
    const down = event.offsetY - this.canvas.clientHeight / 2;
    const before = this.zoom;
    this.zoomBy(Math.exp(-event.deltaY / 500));
    const grown = this.zoom / before - 1; // The point under the pointer stays there.
    this.pan(right * grown, down * grown);
  }

  #drag({ buttons, shiftKey, movementX, movementY, pointerId }) {
    if (!this.canvas.hasPointerCapture(pointerId)) return;
    if (buttons & 2 || shiftKey) this.window(-movementY / 400, Math.exp(movementX / 300));
    else this.pan(-movementX, -movementY);
  }

  #scale() {
    const { clientWidth, clientHeight } = this.canvas;
    const fit = Math.min(clientWidth / this.#film.width, clientHeight / this.#film.height);
    return fit * devicePixelRatio * this.zoom;
  }

  #drawSoon() {
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => this.#drawing && this.#draw());
  }

  #draw() {
    this.#drawing = false;
    const { canvas } = this;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
    this.readout.textContent = "";
    if (!this.#film) return;
    if (this.#stale) this.#applyWindow();
    const { width, height } = this.#film;
    const scale = this.#scale();
    const left = Math.round(canvas.width / 2 - this.x * width * scale);
    const top = Math.round(canvas.height / 2 - this.y * height * scale);
    const context = canvas.getContext("2d");
    context.imageSmoothingQuality = "medium";
    context.drawImage(this.#windowed, left, top, width * scale, height * scale);
    this.readout.textContent =
      `${width} × ${height} pixels · zoom ${Math.round(100 * scale)}% · ` +
      `level ${Math.round(this.level)}, width ${Math.round(this.width)}`;
  }

  #applyWindow() {
    const { levels, width, height, deep } = this.#film;
    const black = this.level - this.width / 2;
    const colours = new Uint32Array(deep ? 65536 : 256).map((_, level) => {
      const grey = Math.round(255 * clamp((level - black) / this.width, 0, 1));
      return 0xff000000 | (0x010101 * (this.inverted ? 255 - grey : grey));
    });
    const picture = new ImageData(width, height);
    const pixels = new Uint32Array(picture.data.buffer);
    for (let at = 0; at < levels.length; at++) pixels[at] = colours[levels[at]];
    Object.assign(this.#windowed, { width, height });
    this.#windowed.getContext("2d").putImageData(picture, 0, 0);
    this.#stale = false;
  }
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
