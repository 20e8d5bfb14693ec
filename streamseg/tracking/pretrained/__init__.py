"""The `"objects"` source: a pretrained detector. Nothing here imports torch until one is constructed."""
