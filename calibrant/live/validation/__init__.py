"""What a release's validation document rests on: its test studies, in groups too large to name."""
