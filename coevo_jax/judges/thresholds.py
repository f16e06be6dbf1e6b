"""Where a model's output becomes an answer. The judges apply these, and the search aims at them."""

MIN_SCORE = 0.1  # Of a detection of OWL-ViT.
MIN_REGION_IOU = 0.5  # For one of its tokens to name the region.
MAX_LENGTH = 128  # Florence-2's tokens, with the start and end tokens, as in the CrossVLAD benchmark's scorer.
MOST_STARTS = 3  # How often in a row the judge's ban on repeated 3-grams lets it say its start token.
