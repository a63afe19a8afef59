# The only definition of the graph. `calibrant run` and `dvc repro` both run it.
# Each stage is the module of the same name in calibrant/tasks.
# In a workspace, calibrant replaces this file after an upgrade.

stages:
  identity:
    desc: Note each stage's code, outside inputs, hub models and precision, which DVC can't see
    cmd: python -m calibrant.tasks identity
    always_changed: true
    outs:
      - data/identity:
          cache: false

  demo:
    desc: Generate the demo cohort
    cmd: python -m calibrant.tasks demo
    deps:
      - data/identity/demo.json
    params:
      - demo
      - ingest.cohort
    outs:
      - data/demo

  ingest:
    desc: Read the cohort into studies with small images
    cmd: python -m calibrant.tasks ingest
    deps:
      - data/identity/ingest.json
      - data/demo
    params:
      - ingest
    outs:
      - data/ingest
    metrics:
      - data/metrics/ingest.json

  holdout:
    desc: Set aside the patients who train the models
    cmd: python -m calibrant.tasks holdout
    deps:
      - data/identity/holdout.json
      - data/ingest
    params:
      - holdout
    outs:
      - data/holdout/training
      - data/holdout/rest.parquet
    metrics:
      - data/metrics/holdout.json

  finetune:
    desc: Fine-tune the generator on the training patients
    cmd: python -m calibrant.tasks finetune
    deps:
      - data/identity/finetune.json
      - data/holdout/training
    params:
      - seed
      - compute.precision
      - finetune
      - generate.samples
      - generate.model
      - ingest.image_size
    outs:
      - data/finetune
    metrics:
      - data/metrics/finetune.json
    plots:
      - data/plots/finetune.json:
          x: epoch
          y: validation_loss

  labeler:
    desc: Train the labeler, or record the hash of CheXbert's weights
    cmd: python -m calibrant.tasks labeler
    deps:
      - data/identity/labeler.json
      - data/holdout/training/studies.parquet
    params:
      - seed
      - compute.precision
      - labeler.weights
      - labeler.checkpoint
      - labeler.base
      - labeler.epochs
      - labeler.learning_rate
    outs:
      - data/labeler

  generate:
    desc: Draw samples for each held-out study
    cmd: python -m calibrant.tasks generate
    deps:
      - data/identity/generate.json
      - data/finetune
      - data/ingest
      - data/holdout/rest.parquet
    params:
      - seed
      - compute.precision
      - generate
      - embed
    outs:
      - data/generate
    metrics:
      - data/metrics/generate.json

  label:
    desc: Label every sample and reference
    cmd: python -m calibrant.tasks label
    deps:
      - data/identity/label.json
      - data/labeler
      - data/generate
      - data/holdout/rest.parquet
    params:
      - compute.precision
      - labeler.checkpoint
      - labeler.references
    outs:
      - data/label
    metrics:
      - data/metrics/label.json

  embed:
    desc: Embed the training patients' images, and teach the image score on them
    cmd: python -m calibrant.tasks embed
    deps:
      - data/identity/embed.json
      - data/finetune
      - data/holdout/training
    params:
      - seed
      - compute.precision
      - generate.samples
      - generate.model
      - embed
    outs:
      - data/embed

  nli:
    desc: Score entailment between each study's samples
    cmd: python -m calibrant.tasks nli
    deps:
      - data/identity/nli.json
      - data/generate/samples.parquet
    params:
      - compute.precision
      - nli
    outs:
      - data/nli
    metrics:
      - data/metrics/nli.json

  features:
    desc: Choose each study's draft, and compute its features from the samples alone
    cmd: python -m calibrant.tasks features
    deps:
      - data/identity/features.json
      - data/holdout/training/studies.parquet
      - data/generate
      - data/label/samples.parquet
      - data/nli
    params:
      - criterion
      - features
    outs:
      - data/features

  judge:
    desc: Say whether each draft is aligned, by its reference or by a reader
    cmd: python -m calibrant.tasks judge
    deps:
      - data/identity/judge.json
      - data/holdout/rest.parquet
      - data/generate
      - data/label/references.parquet
      - data/features
    params:
      - criterion
      - judge
    outs:
      - data/judge
    metrics:
      - data/metrics/judge.json

  split:
    desc: Assign patients to tuning, training, calibration and test
    cmd: python -m calibrant.tasks split
    deps:
      - data/identity/split.json
      - data/holdout/rest.parquet
    params:
      - seed
      - split
    outs:
      - data/split

  fit:
    desc: Score every draft, by a fitted predictor or with few labels by agreement
    cmd: python -m calibrant.tasks fit
    deps:
      - data/identity/fit.json
      - data/generate
      - data/embed
      - data/features
      - data/judge
      - data/split
    params:
      - seed
      - fit
    outs:
      - data/fit
    metrics:
      - data/metrics/fit.json

  select:
    desc: Pass test drafts by conformal p-values and Benjamini-Hochberg, and certify a threshold
    cmd: python -m calibrant.tasks select
    deps:
      - data/identity/select.json
      - data/features
      - data/judge
      - data/fit
    params:
      - seed
      - split
      - select
    outs:
      - data/select
    metrics:
      - data/metrics/select.json

  study:
    desc: FDR and power against alpha, over repeated splits
    cmd: python -m calibrant.tasks study
    deps:
      - data/identity/study.json
      - data/generate
      - data/embed
      - data/features
      - data/judge
    params:
      - seed
      - split
      - fit
      - select.strata
      - select.break_ties
      - select.delta
      - study
    outs:
      - data/study
    plots:
      - data/plots/fdr.csv:
          x: alpha
          y: fdr
      - data/plots/power.csv:
          x: alpha
          y: power

  report:
    desc: One HTML file of aggregates
    cmd: python -m calibrant.tasks report
    deps:
      - data/identity/report.json
      - data/holdout/rest.parquet
      - data/generate
      - data/label/references.parquet
      - data/features
      - data/fit
      - data/select
      - data/study
      - data/metrics/label.json
      - data/metrics/judge.json
      - data/metrics/fit.json
      - data/metrics/select.json
    params:
      - ingest.cohort
      - criterion
      - fit.predictor
      - select.strata
      - study.splits
    outs:
      - data/report/reports.html
      - data/report/reports.txt
    metrics:
      - data/metrics/report.json

  digits:
    desc: Write the sets flow's demo images.
    cmd: python -m calibrant.tasks digits
    deps:
      - data/identity/digits.json
    params:
      - seed
    outs:
      - data/digits

  classifier:
    foreach: ${sets.runs}
    do:
      desc: Train a run's classifier, if it asks for that.
      cmd: python -m calibrant.tasks classifier@${key}
      deps:
        - data/identity/classifier@${key}.json
        - ${item.data}
      params:
        - seed
        - compute.precision
        # The run's own settings, but for `shifted`, are in the identity.
      outs:
        - data/classifier/${key}

  logits:
    foreach: ${sets.runs}
    do:
      desc: Read a run's logits, or compute them.
      cmd: python -m calibrant.tasks logits@${key}
      deps:
        - data/identity/logits@${key}.json
        - data/classifier/${key}
        - ${item.data}
      params:
        - seed
        - compute.precision
        - sets.runs.${key}
      outs:
        - data/logits/${key}

  calibrate:
    foreach: ${sets.runs}
    do:
      desc: Tune and calibrate a run's prediction sets.
      cmd: python -m calibrant.tasks calibrate@${key}
      deps:
        - data/identity/calibrate@${key}.json
        - data/logits/${key}
      params:
        - seed
        - sets.alpha
        - sets.score
        - sets.scaling
        - sets.allow_empty
        - sets.class_conditional
        - sets.calibration_share
      outs:
        - data/calibrate/${key}.json

  evaluate:
    foreach: ${sets.runs}
    do:
      desc: Test a run's sets, and repeat the ConfTS paper's experiments on it.
      cmd: python -m calibrant.tasks evaluate@${key}
      deps:
        - data/identity/evaluate@${key}.json
        - data/logits/${key}
        - data/calibrate/${key}.json
      params:
        - seed
        - sets.calibration_share
        - sets.trials
      outs:
        - data/evaluate/${key}
      metrics:
        - data/metrics/evaluate_${key}.json
      plots:
        - data/plots/sets_sweep_${key}.csv:
            x: temperature
            y: aps_exact_size
            title: APS set size by temperature
        - data/plots/sets_difficulty_${key}.csv:
            x: lowest_rank
            y: chosen_size
            title: Set size by the rank of the true class

  sets_report:
    desc: Write the sets flow's report.
    cmd: python -m calibrant.tasks sets_report
    deps:
      - data/identity/sets_report.json
      - data/evaluate
    params:
      - sets.runs
    outs:
      - data/report/sets.html
      - data/report/sets.txt
