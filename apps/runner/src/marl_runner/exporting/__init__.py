"""Write a trained policy as one ONNX file, which plays without torch and without these packages."""

from marl_runner.exporting.writing import Exported, export, export_policy

__all__ = ["Exported", "export", "export_policy"]
