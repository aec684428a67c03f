"""Learning from the few target rows that a user has labelled."""
