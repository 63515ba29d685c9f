"""The attacks that people quote by name, and those that users plug in. `catalogue.resolve` finds them."""
