"""Turns what a decision committed into a journal entry for people and rules."""
