apiVersion: v2
name: takeback
description: Runs agents' plans in sandboxes, with a checkpoint before every decision.
type: application
version: 0.2.0
appVersion: 0.2.0
# User namespaces and procMount are on by default from here.
kubeVersion: ">=1.33.0-0"
