"""Few-shot image generation by batch statistics adaptation (Noguchi and Harada, ICCV 2019)."""
