"""The review page's server. Every id travels in the body of a POST, and none in an address."""

import json
import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, StringConstraints

from calibrant.errors import InputError
from calibrant.live.verdicts import PICKED, digest
from calibrant.review import Case
from calibrant.review.desk import Desk
from calibrant.review.disputes import disputed, omitted
from calibrant.review.film import film_of
from calibrant.review.guard import API, LOG_IN, Guard, refusal

_PAGE = Path(__file__).with_name("page")
_FOUND = 200  # studies that a search lists


class LogIn(BaseModel):
    secret: str


class Reader(BaseModel):
    reader: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class AtPile(Reader):
    job: str


class Next(AtPile):
    passed_over: list[str] = []


class Search(AtPile):
    text: str


class AtStudy(AtPile):
    study: str


class Verdict(AtStudy):
    draft: str
    verdict: Literal["aligned", "misaligned", "skipped"]
    correction: Annotated[str, StringConstraints(strip_whitespace=True, max_length=20_000)] = ""


class FilmKey(BaseModel):
    key: str


class Api:
    """Its handlers are coroutines, so that one thread uses the desk. Only images take others."""

    def __init__(self, desk: Desk, guard: Guard, reader: str) -> None:
        self._desk, self._guard, self._reader = desk, guard, reader
        # The page fetches the next image early by a key, which doesn't say whose it is.
        self._keys: dict[tuple[str, str], str] = {}
        self._studies: dict[str, tuple[str, str]] = {}

    async def log_in(self, asked: LogIn) -> Any:
        if not (secret := self._guard.log_in(asked.secret.strip())):
            return refusal(401, "That is not this server's secret. A link works only once.")
        return {"secret": secret, "reader": self._reader, "jobs": list(self._desk.piles)}

    async def deal(self, asked: Next) -> Any:
        deal = self._desk.deal(asked.job, asked.reader, asked.passed_over)
        return {
            "case": deal.case and self._view(asked, deal.case),
            "upcoming": [self._key(asked.job, study) for study in deal.upcoming],
            "waiting": deal.waiting,
            "total": deal.total,
        }

    async def open(self, asked: AtStudy) -> Any:
        return self._view(asked, self._desk.open(asked.job, asked.reader, asked.study))

    async def find(self, asked: Search) -> Any:
        found = self._desk.find(asked.job, asked.text)
        return {"studies": found[:_FOUND], "count": len(found)}

    async def answered(self, asked: AtPile) -> Any:
        return self._desk.answered(asked.job, asked.reader)

    async def verdict(self, asked: Verdict) -> None:
        said = asked.draft, asked.verdict, asked.correction
        self._desk.record(asked.job, asked.reader, asked.study, *said)

    async def keep(self, asked: Reader) -> None:
        self._desk.keep(asked.reader)

    async def leave(self, asked: Reader) -> None:
        self._desk.leave(asked.reader)

    async def film(self, asked: FilmKey) -> Response:
        if asked.key not in self._studies:
            raise InputError("The server has restarted. Open the study again.")
        job, study = self._studies[asked.key]
        case = self._desk.piles[job].case(study)
        if not _has_image(case):
            return Response(status_code=204)
        film = await run_in_threadpool(film_of, case.image, case.pixels)
        height, width = film.levels.shape
        about = {"width": width, "height": height, "deep": film.levels.itemsize > 1}
        about |= {"black": film.black, "white": film.white, "notice": film.notice}
        headers = {"X-Film": json.dumps(about)}
        return Response(film.levels.tobytes(), 200, headers, "application/octet-stream")

    def _view(self, asked: AtPile, case: Case) -> dict[str, Any]:
        return {
            "study": case.study_id,
            "draft": digest(case.draft),
            "sentences": [asdict(one) for one in disputed(case.draft, case.samples)],
            "omitted": [asdict(one) for one in omitted(case.draft, case.samples)],
            "samples": case.samples,
            "inputs": case.inputs,
            "notes": case.notes if asked.job == PICKED else {},
            "film": self._key(asked.job, case.study_id) if _has_image(case) else None,
            "said": self._desk.last_word(asked.job, asked.reader, case),
        }

    def _key(self, job: str, study: str) -> str:
        key = self._keys.setdefault((job, study), secrets.token_hex(16))
        self._studies[key] = job, study
        return key


def create_app(desk: Desk, guard: Guard, reader: str = "") -> FastAPI:
    """`reader` is the name that the page suggests."""
    app, api = FastAPI(openapi_url=None), Api(desk, guard, reader)
    app.middleware("http")(guard)
    app.exception_handler(RequestValidationError)(_malformed)
    app.post(LOG_IN)(api.log_in)
    for name in ("deal", "open", "find", "answered", "verdict", "keep", "leave", "film"):
        app.post(API + name)(getattr(api, name))
    app.mount("/", StaticFiles(directory=_PAGE, html=True))
    return app


def _has_image(case: Case) -> bool:
    return bool(case.image or case.pixels)


async def _malformed(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer would quote the request."""
    first = error.errors()[0]
    return refusal(422, f"{first['loc'][-1]}: {first['msg']}.")
