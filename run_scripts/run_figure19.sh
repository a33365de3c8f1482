#!/usr/bin/env bash
# Figure 19: ResNet50, VGG16 and MobileNetV2 on CUB.
exec "$(dirname "$0")/python.sh" -m reproduction.conduct 19 "$@"
