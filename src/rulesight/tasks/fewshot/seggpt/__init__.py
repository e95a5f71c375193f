"""In-context painting with SegGPT, after "Learnable Prompt for Few-Shot Semantic Segmentation in Remote Sensing Domain"
(arXiv 2404.10307)."""
