# The paper's models under calibrant's criterion and recipe, for a GPU.

ingest:
  image_size: 224
holdout:
  training_share: 0.5
  max_studies: 9000

finetune:
  encoder: google/vit-base-patch16-224-in21k
  decoder: openai-community/gpt2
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

nli:
  model: microsoft/deberta-large-mnli

split:
  training: 0.25

fit:
  features: [likelihood, labels, conditions, image]

study:
  labelled: [100, 500, 1000]
