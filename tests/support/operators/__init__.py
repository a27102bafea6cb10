"""The campaign of operators' changes. Start at `sequence`; `oracle` has the invariants."""
