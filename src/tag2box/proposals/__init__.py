"""Candidate boxes: merged regions, segmenter masks and Selective Search."""
