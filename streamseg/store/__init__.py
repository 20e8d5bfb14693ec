"""Result storage on disk or object storage, and transactional output writing."""

from streamseg.store.result_store import Store
from streamseg.store.schema import HierarchyInfo, Manifest
from streamseg.store.scratch import Scratch

__all__ = ["HierarchyInfo", "Manifest", "Scratch", "Store"]
