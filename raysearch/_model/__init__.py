"""A trained model, out of its study: exporting, loading, predicting and inspecting."""
