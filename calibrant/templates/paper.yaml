# The Conformal Alignment paper's settings, where they differ from the demo's.

ingest:
  image_size: 224
holdout:
  training_share: 0.3
  max_studies: 9000

finetune:
  encoder: google/vit-base-patch16-224-in21k
  decoder: openai-community/gpt2
  epochs: 10
  batch_size: 8
  learning_rate: 0.00005
  warmup: 0.0
  weight_decay: 0.0
  max_tokens: 512
generate:
  n_samples: 10
  temperature: 1.0
  top_k: 50

labeler:
  weights: chexbert
  base: google-bert/bert-base-uncased
  epochs: 3
  references: labeler

nli:
  model: microsoft/deberta-large-mnli

criterion:
  miss_no_pathology: false
  invent_no_pathology: false
  min_agreement: 12

features:
  draft: first
  bar_word_salad: false

split:
  test: 0.2
  tuning: 0.2
  training: 0.5

fit:
  learn_from: 0
  features: [uncertainty]

study:
  labelled: [100, 500, 2000]
  splits: 500
  alphas: [0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9]
