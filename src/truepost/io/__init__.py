"""Users' files: model files, data tables and draws."""
