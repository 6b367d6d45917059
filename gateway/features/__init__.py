"""One folder for each feature: its settings in `config.py`, its layers in `*layer.py`, and its machinery."""
