"""`finetune` for a classifier with few labels, where cross-validation chooses the method."""
