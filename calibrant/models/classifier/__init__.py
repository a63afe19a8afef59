"""Image classifiers, for prediction sets."""
