apiVersion: v2
name: nearshard
description: An edge and regional cache for model weights and embedding tables
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
