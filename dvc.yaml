# The only definition of the graph. `calibrant run` and `dvc repro` both run it.
# Each stage is the module of the same name in calibrant/tasks, and depends on the code it imports.
# In a workspace, calibrant replaces this file after an upgrade.

stages:
  demo:
    desc: Generate the demo cohort
    cmd: python -m calibrant.tasks demo
    deps:
      - calibrant/tasks/demo.py
      - calibrant/atomic.py
      - calibrant/cohorts/demo/phantom.py
      - calibrant/cohorts/demo/population.py
      - calibrant/cohorts/demo/wording.py
      - calibrant/cohorts/demo/write.py
      - calibrant/conditions.py
      - calibrant/limits.py
      - calibrant/tables/layout.py
      - calibrant/tables/read.py
      - calibrant/tables/sizes.py
      - calibrant/tables/write.py
    params:
      - demo
      - ingest.cohort
    outs:
      - data/demo

  ingest:
    desc: Read the cohort into studies with small images
    cmd: python -m calibrant.tasks ingest
    deps:
      - data/demo
      - calibrant/tasks/ingest.py
      - calibrant/artifacts.py
      - calibrant/atomic.py
      - calibrant/cohorts/dicom.py
      - calibrant/cohorts/headers.py
      - calibrant/cohorts/image_faults.py
      - calibrant/cohorts/images.py
      - calibrant/cohorts/ingest.py
      - calibrant/cohorts/label_origin.py
      - calibrant/cohorts/labels.py
      - calibrant/cohorts/manifest.py
      - calibrant/cohorts/markup.py
      - calibrant/cohorts/mimic.py
      - calibrant/cohorts/openi.py
      - calibrant/cohorts/openi_coding.py
      - calibrant/cohorts/patients.py
      - calibrant/cohorts/public_tables.py
      - calibrant/cohorts/read.py
      - calibrant/cohorts/report_files.py
      - calibrant/cohorts/sections.py
      - calibrant/cohorts/store.py
      - calibrant/cohorts/studies.py
      - calibrant/cohorts/views.py
      - calibrant/conditions.py
      - calibrant/fingerprint.py
      - calibrant/limits.py
      - calibrant/shards/cluster.py
      - calibrant/shards/identity.py
      - calibrant/shards/job.py
      - calibrant/shards/run.py
      - calibrant/shards/store.py
      - calibrant/shards/workers.py
      - calibrant/tables/columns.py
      - calibrant/tables/dates.py
      - calibrant/tables/layout.py
      - calibrant/tables/read.py
      - calibrant/tables/sizes.py
    params:
      - ingest
      - fingerprints.yaml:
          - ingest
    outs:
      - data/ingest
    metrics:
      - data/metrics/ingest.json

  holdout:
    desc: Set aside the patients who train the models
    cmd: python -m calibrant.tasks holdout
    deps:
      - data/ingest
      - calibrant/tasks/holdout.py
      - calibrant/artifacts.py
      - calibrant/cohorts/holdout.py
      - calibrant/cohorts/patients.py
      - calibrant/cohorts/store.py
      - calibrant/limits.py
      - calibrant/tables/columns.py
      - calibrant/tables/layout.py
      - calibrant/tables/read.py
      - calibrant/tables/sizes.py
    params:
      - holdout
      - fingerprints.yaml:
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
      - data/holdout/training
      - calibrant/tasks/finetune.py
      - calibrant/artifacts.py
      - calibrant/cohorts/store.py
      - calibrant/models/batching.py
      - calibrant/models/finetuning/checkpoints.py
      - calibrant/models/finetuning/learner.py
      - calibrant/models/finetuning/loss.py
      - calibrant/models/finetuning/recipe.py
      - calibrant/models/finetuning/records.py
      - calibrant/models/finetuning/run.py
      - calibrant/models/finetuning/scratch.py
      - calibrant/models/finetuning/start.py
      - calibrant/models/finetuning/team.py
      - calibrant/models/runtime.py
      - calibrant/models/vit_gpt2/decoder.py
      - calibrant/models/vit_gpt2/network.py
      - calibrant/models/vit_gpt2/preprocessing.py
      - calibrant/shards/identity.py
    params:
      - seed
      - compute.precision
      - finetune
      - generate.samples
      - ingest.image_size
      - fingerprints.yaml:
          - finetune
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
      - data/holdout/training/studies.parquet
      - calibrant/tasks/labeler.py
      - calibrant/artifacts.py
      - calibrant/atomic.py
      - calibrant/cohorts/label_origin.py
      - calibrant/conditions.py
      - calibrant/models/batching.py
      - calibrant/models/dense.py
      - calibrant/models/labeler_check.py
      - calibrant/models/labeler_folder.py
      - calibrant/models/labeler_lexicon.py
      - calibrant/models/labeler_network.py
      - calibrant/models/labeler_resume.py
      - calibrant/models/labeler_sentences.py
      - calibrant/models/labeler_start.py
      - calibrant/models/labeler_teaching.py
      - calibrant/models/labeler_training.py
      - calibrant/models/runtime.py
      - calibrant/models/text_batches.py
      - calibrant/models/text_layers.py
      - calibrant/models/text_loading.py
      - calibrant/shards/identity.py
      - calibrant/tasks/settings/text.py
    params:
      - seed
      - compute.precision
      - labeler.weights
      - labeler.checkpoint
      - labeler.base
      - labeler.epochs
      - labeler.learning_rate
      - fingerprints.yaml:
          - labeler
    outs:
      - data/labeler

  generate:
    desc: Draw samples for each held-out study
    cmd: python -m calibrant.tasks generate
    deps:
      - data/finetune
      - data/ingest
      - data/holdout/rest.parquet
      - calibrant/tasks/generate.py
      - calibrant/alignment/own_samples.py
      - calibrant/artifacts.py
      - calibrant/cohorts/store.py
      - calibrant/limits.py
      - calibrant/models/batching.py
      - calibrant/models/dense.py
      - calibrant/models/generator.py
      - calibrant/models/runtime.py
      - calibrant/models/sampling/attention.py
      - calibrant/models/sampling/job.py
      - calibrant/models/sampling/memory.py
      - calibrant/models/sampling/sampler.py
      - calibrant/models/sampling/settings.py
      - calibrant/models/vit_gpt2/decoder.py
      - calibrant/models/vit_gpt2/network.py
      - calibrant/models/vit_gpt2/preprocessing.py
      - calibrant/sample_tables.py
      - calibrant/shards/cluster.py
      - calibrant/shards/identity.py
      - calibrant/shards/job.py
      - calibrant/shards/run.py
      - calibrant/shards/store.py
      - calibrant/shards/workers.py
      - calibrant/tables/columns.py
      - calibrant/tables/layout.py
      - calibrant/tables/read.py
      - calibrant/tables/sizes.py
    params:
      - seed
      - compute.precision
      - generate
      - fingerprints.yaml:
          - generate
    outs:
      - data/generate
    metrics:
      - data/metrics/generate.json

  label:
    desc: Label every sample and reference
    cmd: python -m calibrant.tasks label
    deps:
      - data/labeler
      - data/generate
      - data/holdout/rest.parquet
      - calibrant/tasks/label.py
      - calibrant/artifacts.py
      - calibrant/cohorts/label_origin.py
      - calibrant/conditions.py
      - calibrant/models/batching.py
      - calibrant/models/dense.py
      - calibrant/models/labeler.py
      - calibrant/models/labeler_agreement.py
      - calibrant/models/labeler_check.py
      - calibrant/models/labeler_folder.py
      - calibrant/models/labeler_network.py
      - calibrant/models/labeler_sentences.py
      - calibrant/models/runtime.py
      - calibrant/models/text_batches.py
      - calibrant/models/text_encoder.py
      - calibrant/models/text_layers.py
      - calibrant/models/text_loading.py
      - calibrant/shards/cluster.py
      - calibrant/shards/identity.py
      - calibrant/shards/job.py
      - calibrant/shards/labelling.py
      - calibrant/shards/run.py
      - calibrant/shards/store.py
      - calibrant/shards/text_jobs.py
      - calibrant/shards/workers.py
    params:
      - compute.precision
      - labeler.checkpoint
      - labeler.references
      - fingerprints.yaml:
          - label
    outs:
      - data/label
    metrics:
      - data/metrics/label.json

  needs:
    desc: Say which of the two optional networks the score's features need
    cmd: python -m calibrant.tasks needs
    deps:
      - calibrant/tasks/needs.py
      - calibrant/artifacts.py
    params:
      - fit.features
    outs:
      - data/needs/nli.json
      - data/needs/embed.json

  embed:
    desc: Embed the training patients' images, for the image score
    cmd: python -m calibrant.tasks embed
    deps:
      - data/needs/embed.json
      - data/finetune
      - data/holdout/training
      - calibrant/tasks/embed.py
      - calibrant/artifacts.py
      - calibrant/cohorts/store.py
      - calibrant/models/batching.py
      - calibrant/models/dense.py
      - calibrant/models/generator.py
      - calibrant/models/runtime.py
      - calibrant/models/sampling/attention.py
      - calibrant/models/sampling/job.py
      - calibrant/models/sampling/memory.py
      - calibrant/models/sampling/sampler.py
      - calibrant/models/sampling/settings.py
      - calibrant/models/vit_gpt2/decoder.py
      - calibrant/models/vit_gpt2/network.py
      - calibrant/models/vit_gpt2/preprocessing.py
      - calibrant/sample_tables.py
      - calibrant/shards/cluster.py
      - calibrant/shards/identity.py
      - calibrant/shards/job.py
      - calibrant/shards/run.py
      - calibrant/shards/store.py
      - calibrant/shards/workers.py
    params:
      - compute.precision
      - generate.samples
    outs:
      - data/embed

  nli:
    desc: Score entailment between each study's samples
    cmd: python -m calibrant.tasks nli
    deps:
      - data/needs/nli.json
      - data/generate/samples.parquet
      - calibrant/tasks/nli.py
      - calibrant/artifacts.py
      - calibrant/models/batching.py
      - calibrant/models/dense.py
      - calibrant/models/nli.py
      - calibrant/models/runtime.py
      - calibrant/models/text_batches.py
      - calibrant/models/text_encoder.py
      - calibrant/models/text_layers.py
      - calibrant/models/text_loading.py
      - calibrant/shards/cluster.py
      - calibrant/shards/entailment.py
      - calibrant/shards/identity.py
      - calibrant/shards/job.py
      - calibrant/shards/run.py
      - calibrant/shards/store.py
      - calibrant/shards/text_jobs.py
      - calibrant/shards/workers.py
    params:
      - compute.precision
      - nli
      - fingerprints.yaml:
          - nli
    outs:
      - data/nli
    metrics:
      - data/metrics/nli.json

  features:
    desc: Choose each study's draft, and compute its features from the samples alone
    cmd: python -m calibrant.tasks features
    deps:
      - data/holdout/training/studies.parquet
      - data/generate
      - data/label/samples.parquet
      - data/nli
      - calibrant/tasks/features.py
      - calibrant/alignment/criterion.py
      - calibrant/alignment/drafts.py
      - calibrant/alignment/evidence.py
      - calibrant/alignment/gates.py
      - calibrant/alignment/image_score.py
      - calibrant/alignment/lexical.py
      - calibrant/alignment/phrasing.py
      - calibrant/alignment/predictors.py
      - calibrant/alignment/sides.py
      - calibrant/alignment/stored.py
      - calibrant/alignment/uncertainty.py
      - calibrant/artifacts.py
      - calibrant/conditions.py
    params:
      - criterion
      - features
    outs:
      - data/features

  split:
    desc: Assign patients to tuning, training, calibration and test
    cmd: python -m calibrant.tasks split
    deps:
      - data/holdout/rest.parquet
      - calibrant/tasks/split.py
      - calibrant/alignment/splits.py
      - calibrant/artifacts.py
      - calibrant/cohorts/patients.py
      - calibrant/conformal/patients.py
      - calibrant/conformal/selection.py
      - calibrant/conformal/selection_inputs.py
    params:
      - seed
      - split
    outs:
      - data/split

  fit:
    desc: Judge the drafts, fit the predictor of alignment, and score every draft
    cmd: python -m calibrant.tasks fit
    deps:
      - data/holdout/training/studies.parquet
      - data/embed
      - data/holdout/rest.parquet
      - data/generate
      - data/label/references.parquet
      - data/features
      - data/split
      - calibrant/tasks/fit.py
      - calibrant/alignment/criterion.py
      - calibrant/alignment/drafts.py
      - calibrant/alignment/evidence.py
      - calibrant/alignment/gates.py
      - calibrant/alignment/image_score.py
      - calibrant/alignment/lexical.py
      - calibrant/alignment/phrasing.py
      - calibrant/alignment/predictors.py
      - calibrant/alignment/probe.py
      - calibrant/alignment/scorer.py
      - calibrant/alignment/sides.py
      - calibrant/alignment/splits.py
      - calibrant/alignment/stored.py
      - calibrant/alignment/uncertainty.py
      - calibrant/artifacts.py
      - calibrant/conditions.py
      - calibrant/conformal/patients.py
      - calibrant/conformal/selection.py
      - calibrant/conformal/selection_inputs.py
    params:
      - seed
      - criterion
      - features
      - fit
    outs:
      - data/fit
    metrics:
      - data/metrics/fit.json

  select:
    desc: Pass test drafts by conformal p-values and Benjamini-Hochberg, and certify a threshold
    cmd: python -m calibrant.tasks select
    deps:
      - data/features
      - data/fit
      - calibrant/tasks/select.py
      - calibrant/alignment/criterion.py
      - calibrant/alignment/decisions.py
      - calibrant/alignment/sides.py
      - calibrant/alignment/splits.py
      - calibrant/artifacts.py
      - calibrant/conditions.py
      - calibrant/conformal/certify.py
      - calibrant/conformal/patients.py
      - calibrant/conformal/selection.py
      - calibrant/conformal/selection_inputs.py
      - calibrant/conformal/selection_summary.py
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
      - data/holdout/training/studies.parquet
      - data/embed
      - data/holdout/rest.parquet
      - data/generate
      - data/label/references.parquet
      - data/features
      - calibrant/tasks/study.py
      - calibrant/alignment/criterion.py
      - calibrant/alignment/decisions.py
      - calibrant/alignment/drafts.py
      - calibrant/alignment/evidence.py
      - calibrant/alignment/gates.py
      - calibrant/alignment/image_score.py
      - calibrant/alignment/lexical.py
      - calibrant/alignment/phrasing.py
      - calibrant/alignment/predictors.py
      - calibrant/alignment/probe.py
      - calibrant/alignment/scorer.py
      - calibrant/alignment/sides.py
      - calibrant/alignment/splits.py
      - calibrant/alignment/stored.py
      - calibrant/alignment/study.py
      - calibrant/alignment/uncertainty.py
      - calibrant/artifacts.py
      - calibrant/conditions.py
      - calibrant/conformal/certify.py
      - calibrant/conformal/patients.py
      - calibrant/conformal/selection.py
      - calibrant/conformal/selection_inputs.py
      - calibrant/conformal/selection_summary.py
    params:
      - seed
      - criterion
      - split
      - fit
      - select.strata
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
      - data/holdout/rest.parquet
      - data/label/references.parquet
      - data/features
      - data/fit
      - data/select
      - data/study
      - data/metrics/label.json
      - data/metrics/fit.json
      - data/metrics/select.json
      - calibrant/tasks/report.py
      - calibrant/alignment/criterion.py
      - calibrant/alignment/decisions.py
      - calibrant/alignment/drafts.py
      - calibrant/alignment/evidence.py
      - calibrant/alignment/gates.py
      - calibrant/alignment/image_score.py
      - calibrant/alignment/lexical.py
      - calibrant/alignment/phrasing.py
      - calibrant/alignment/predictors.py
      - calibrant/alignment/probe.py
      - calibrant/alignment/scorer.py
      - calibrant/alignment/sides.py
      - calibrant/alignment/splits.py
      - calibrant/alignment/stored.py
      - calibrant/alignment/study.py
      - calibrant/alignment/uncertainty.py
      - calibrant/artifacts.py
      - calibrant/conditions.py
      - calibrant/conformal/certify.py
      - calibrant/conformal/patients.py
      - calibrant/conformal/selection.py
      - calibrant/conformal/selection_inputs.py
      - calibrant/conformal/selection_summary.py
      - calibrant/report/draft_quality.py
      - calibrant/report/head.html
      - calibrant/report/markup.py
      - calibrant/report/page.html
      - calibrant/report/page.py
      - calibrant/report/selection.py
      - calibrant/report/selection_figures.py
      - calibrant/report/selection_results.py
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
      - calibrant/tasks/digits.py
      - calibrant/classification/digits.py
    params:
      - seed
    outs:
      - data/digits

  logits:
    foreach: ${sets.runs}
    do:
      desc: Read a run's logits, or compute them, after training its classifier if it asks for that.
      cmd: python -m calibrant.tasks logits@${key}
      deps:
        - ${item.data}
        - calibrant/tasks/logits.py
        - calibrant/artifacts.py
        - calibrant/atomic.py
        - calibrant/classification/array_files.py
        - calibrant/classification/examples.py
        - calibrant/classification/label_names.py
        - calibrant/classification/logit_files.py
        - calibrant/classification/logit_tables.py
        - calibrant/classification/runs.py
        - calibrant/classification/stored.py
        - calibrant/cohorts/patients.py
        - calibrant/conformal/blocks.py
        - calibrant/conformal/confts.py
        - calibrant/conformal/fitting.py
        - calibrant/conformal/inputs.py
        - calibrant/conformal/partition.py
        - calibrant/conformal/patients.py
        - calibrant/conformal/quantile.py
        - calibrant/conformal/rule.py
        - calibrant/conformal/sample.py
        - calibrant/conformal/scaling.py
        - calibrant/conformal/scores.py
        - calibrant/conformal/sets.py
        - calibrant/conformal/tails.py
        - calibrant/limits.py
        - calibrant/models/batching.py
        - calibrant/models/classifier.py
        - calibrant/models/classifier_sources.py
        - calibrant/models/classifier_training.py
        - calibrant/models/runtime.py
        - calibrant/tables/columns.py
        - calibrant/tables/layout.py
        - calibrant/tables/read.py
        - calibrant/tables/sizes.py
        - calibrant/tasks/settings/sets.py
      params:
        - seed
        - compute.precision
        - sets.runs.${key}
        - fingerprints.yaml:
            - logits_${key}
      outs:
        - data/logits/${key}

  calibrate:
    foreach: ${sets.runs}
    do:
      desc: Tune and calibrate a run's prediction sets.
      cmd: python -m calibrant.tasks calibrate@${key}
      deps:
        - data/logits/${key}
        - calibrant/tasks/calibrate.py
        - calibrant/atomic.py
        - calibrant/classification/stored.py
        - calibrant/conformal/blocks.py
        - calibrant/conformal/confts.py
        - calibrant/conformal/fitting.py
        - calibrant/conformal/inputs.py
        - calibrant/conformal/partition.py
        - calibrant/conformal/patients.py
        - calibrant/conformal/quantile.py
        - calibrant/conformal/rule.py
        - calibrant/conformal/sample.py
        - calibrant/conformal/scaling.py
        - calibrant/conformal/scores.py
        - calibrant/conformal/sets.py
        - calibrant/conformal/tails.py
        - calibrant/limits.py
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
        - data/logits/${key}
        - data/calibrate/${key}.json
        - calibrant/tasks/evaluate.py
        - calibrant/artifacts.py
        - calibrant/atomic.py
        - calibrant/classification/stored.py
        - calibrant/classification/summary.py
        - calibrant/conformal/as_printed.py
        - calibrant/conformal/blocks.py
        - calibrant/conformal/confts.py
        - calibrant/conformal/coverage.py
        - calibrant/conformal/experiments.py
        - calibrant/conformal/fitting.py
        - calibrant/conformal/inputs.py
        - calibrant/conformal/partition.py
        - calibrant/conformal/patients.py
        - calibrant/conformal/quantile.py
        - calibrant/conformal/rule.py
        - calibrant/conformal/sample.py
        - calibrant/conformal/scaling.py
        - calibrant/conformal/scores.py
        - calibrant/conformal/sets.py
        - calibrant/conformal/tails.py
        - calibrant/limits.py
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
      - data/evaluate
      - calibrant/tasks/sets_report.py
      - calibrant/artifacts.py
      - calibrant/atomic.py
      - calibrant/classification/summary.py
      - calibrant/conformal/as_printed.py
      - calibrant/conformal/blocks.py
      - calibrant/conformal/confts.py
      - calibrant/conformal/coverage.py
      - calibrant/conformal/experiments.py
      - calibrant/conformal/fitting.py
      - calibrant/conformal/inputs.py
      - calibrant/conformal/partition.py
      - calibrant/conformal/patients.py
      - calibrant/conformal/quantile.py
      - calibrant/conformal/rule.py
      - calibrant/conformal/sample.py
      - calibrant/conformal/scaling.py
      - calibrant/conformal/scores.py
      - calibrant/conformal/sets.py
      - calibrant/conformal/tails.py
      - calibrant/limits.py
      - calibrant/report/head.html
      - calibrant/report/markup.py
      - calibrant/report/page.html
      - calibrant/report/page.py
      - calibrant/report/sets.py
      - calibrant/report/sets_figures.py
    params:
      - sets.runs
    outs:
      - data/report/sets.html
      - data/report/sets.txt
