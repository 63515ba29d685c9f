"""From stored outcomes to figures. No model is needed, and torch is not imported."""
