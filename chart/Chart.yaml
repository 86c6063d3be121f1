apiVersion: v2
name: redeal
description: Coordinators and workers of the redeal shuffle engine
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
