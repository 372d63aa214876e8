"""Git work on the real repository and on the service's own. Git never runs on a sandbox outside confinement."""
