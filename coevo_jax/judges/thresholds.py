"""Where OWL-ViT's scores and boxes become answers. The judge applies these, and the search aims at them."""

MIN_SCORE = 0.1
MIN_REGION_IOU = 0.5
