# Every setting, grouped by stage. Paths are relative to this file.

seed: 0

compute:
  device: auto  # auto, cpu or cuda; changing it reruns nothing
  precision: auto  # auto, float32 or bfloat16; auto is bfloat16 where the hardware is fast at it
  ray: null  # local: this machine's GPUs; an address: that Ray cluster; changing it reruns nothing

demo:
  patients: 4000  # about 1.4 generated studies each
  seed: 0  # another seed gives other patients

ingest:
  task: reports  # reports: X-rays and their reports; answers: questions and their references
  cohort: data/demo  # MIMIC-CXR, Open-i or a manifest: a path, or a list of paths
  image_size: 64  # side of the stored images, in pixels
  additions: null  # a folder of further studies, such as the audited ones in data/audited

holdout:
  training_share: 0.6  # of patients, by a hash of their id; the rest are never trained on
  max_studies: null  # train on at most this many studies, the earliest
  cutoff: null  # a day like "2026-01-31": later studies never train, so they retrain nothing
  trained_patients: null  # a table of the patients that your own model was trained on
  no_patient_seen: false  # true states that a model trained elsewhere can have seen none of these patients

finetune:
  generator: null  # a finished ViT-GPT2 folder, to use as it is
  encoder:  # a hub name or a folder; or the shape of a ViT to train from scratch
    width: 64
    layers: 1
    heads: 4
    patch_size: 16
  decoder:  # likewise; from scratch, it learns its tokenizer from the training reports
    width: 64
    layers: 2
    heads: 4
    vocabulary: 1000
    phrases: true  # a token may span words, which suits only very formulaic reports
    dropout: 0.0
  freeze_encoder: false  # true runs the encoder once per image: for machines without a GPU
  epochs: 10  # the one with the least validation loss is kept
  batch_size: 32  # over all GPUs together
  learning_rate: 0.002  # AdamW's peak; it then falls linearly to zero
  warmup: 0.05  # share of the steps over which the rate rises
  weight_decay: 0.1
  max_tokens: 256  # longer reports are cut, and counted
  validation_share: 0.05  # of the training studies, taken by patient
  processes: null  # null: one per GPU

generate:
  samples: null  # a table of your own model's samples, in place of fine-tuning and sampling
  model: null  # another generator, as {kind: NAME, ...}, in place of the fine-tuned one
  n_samples: 3  # reports drawn per study
  temperature: 0.5
  top_k: 2  # draw among this many tokens; null: the whole vocabulary
  max_tokens: 256  # a sample that reaches this is unfinished, and never passes

embed:
  encoder: facebook/dinov2-small  # shows the score each image, for any generator but a ViT-GPT2; null: none

labeler:
  weights: train  # train: on the training patients' label table; chexbert: the official weights
  checkpoint: null  # for chexbert: your copy of chexbert.pth; null downloads it
  base: scratch  # a BERT's hub name or folder (google-bert/bert-base-uncased); scratch is a small one
  epochs: 4
  learning_rate: null  # null suits the base
  references: auto  # judge by the cohort's labels (table), by the labeler, or auto: table if people made it

nli:
  model: cross-encoder/nli-deberta-v3-xsmall  # a hub name or a folder; null switches NLI off

criterion:  # a release needs both miss_no_pathology and invent_no_pathology
  rule: null  # another criterion, as {kind: NAME, ...}, in place of the three settings below
  miss_no_pathology: true    # an aligned draft misses none that the reference calls present or uncertain
  invent_no_pathology: true  # it names no other, hedged or not, and puts none on the wrong side
  min_agreement: 0           # it agrees on this many of the 14 conditions; the paper's only rule is 12

features:
  draft: consensus     # which sample is the draft: consensus, or first as in the paper
  max_repetition: 0.6  # bar a draft as looping if more of its four-word phrases are repeats
  bar_word_salad: true  # bar a draft whose wording is unlike that of the training reports

judge:
  readers: true  # calibrate on the verdicts from `calibrant review`, once their sample is finished
  sampled_at_random: false  # true states that the studies with a verdict in generate.samples are a random sample

split:
  test: 0.3      # share of held-out patients whose drafts are decided; the others are "labelled"
  tuning: 0.0    # share of the labelled that tunes the features; 0 tunes on the training patients
  training: 0.4  # share of the labelled that fits the predictor; the rest calibrates

fit:
  predictor: logistic  # logistic, forest, xgboost, or auto to choose by cross-validation
  learn_from: 800  # with fewer labelled studies, the samples' agreement is the score and all of them calibrate
  features: [uncertainty, likelihood, labels, conditions, image]  # the first is the paper's, and runs NLI

select:
  alpha: 0.2         # the most that the expected share of misaligned drafts among those passed may be
  delta: 0.1         # the chance that the certified threshold breaks alpha
  strata: null       # null, or finding to control normal and abnormal drafts apart
  break_ties: false  # order equal scores at random, instead of against the candidate; always so for agreement
  rule_out_alpha: 0.1  # in triage, the share of studies with a finding for which it may be ruled out; null: none is

study:
  labelled: [100, 500]  # numbers of labelled studies; any too large for the cohort is left out
  test: 500             # test studies in each split
  splits: 50            # patient-level splits for each number
  alphas: [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5]

sets:
  alpha: 0.1  # the share of true labels that the sets may miss
  score: auto  # aps, raps, saps or lac; auto keeps untuned lac unless another choice is clearly smaller
  scaling: confts  # confts, temperature, platt, vector, entropy or null
  allow_empty: false  # whether a set may leave out even the top class
  class_conditional: false  # whether the guarantee holds for each class, or finding, apart
  calibration_share: 0.5  # of a run's rows; the others test the sets
  trials: 10  # random splits in the study
  runs:  # a model on a data set, each cached apart; for logits, `NAME: {data: logits.npz}` is enough
    digits:
      data: data/digits  # a logits file, an image folder or a table of images and labels
      shifted: data/digits/shifted  # optional: more data, from another distribution
      model: small  # small, torchvision/NAME, or a timm or Hugging Face name or folder
      resize: {side: 8}  # optional: replaces the model's own preprocessing
      train: {epochs: 15, batch_size: 50, learning_rate: 0.05, shift: 0, flip: false}  # optional
