"""The `MethodSpec` of each method by name, with its halo and resource estimates."""

from streamseg.methods import hierarchical, learnt, multilayer

METHOD_SPECS = {"hierarchical": hierarchical.SPEC, "multilayer": multilayer.SPEC, "learnt": learnt.SPEC}
