"""Plans that span several pods: gangs, victims and moves."""
