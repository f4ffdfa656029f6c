"""The action plan: one ranked list of actions, and the follow-up on the previous plan."""
