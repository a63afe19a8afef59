# For real X-rays on a machine without a GPU, where these differ from the demo's settings.

ingest:
  image_size: 224
holdout:
  training_share: 0.5
  max_studies: 10000

finetune:
  encoder: facebook/dinov2-small
  decoder:
    width: 128
    vocabulary: 3000
    phrases: false
    dropout: 0.1
  freeze_encoder: true
  batch_size: 16
generate:
  n_samples: 8
  temperature: 1.0
  top_k: 50

labeler:
  base: sentence-transformers/all-MiniLM-L6-v2
  epochs: 4

split:
  training: 0.25

fit:
  features: [likelihood, labels, conditions, image]

study:
  labelled: [100, 500, 1000]
