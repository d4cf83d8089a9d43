"""Text as people write it: several sentences, any case, markup, numbers and terms. Search knows none of it.

`editor.py` is the way in. `preparing.py` turns a line into sentences like those that the model was trained on, and
`restoring.py` gives their translations back what was taken out. `augmentation.py` teaches the same in training.
"""
