"""One module per kind of model or task: its examples, its objective, its metrics and its verbs."""
