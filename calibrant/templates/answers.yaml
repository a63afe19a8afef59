# For questions and their references, where these differ from the demo's settings.

ingest:
  task: answers
holdout:
  training_share: 0.0
  no_patient_seen: true

generate:
  model:
    kind: chat
    weights: HuggingFaceTB/SmolLM2-135M-Instruct
    prompt: "Answer in a few words. {question}"
    greedy_first: true
  n_samples: 10
  temperature: 1.0
  top_k: 50
  max_tokens: 32

nli:
  model: null

criterion:
  rule: rouge_l

features:
  draft: first
  bar_word_salad: false

fit:
  features: [uncertainty, likelihood, labels]

select:
  alpha: 0.1
  break_ties: true
