# Hashes of the inputs that lie outside data/. The stage `identity` refreshes them.
ingest: {}
holdout: {}
finetune: {}
labeler: {}
generate: {}
label: {}
nli:
  cross-encoder/nli-deberta-v3-xsmall: revision a150876415327c80daeff35ca6f68f5ed8cf5c24
classifier_digits: {}
logits_digits: {}
