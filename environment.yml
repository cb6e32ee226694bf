# From the checkout: conda env create -f environment.yml && conda activate workbench && workbench lab
name: workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.15
  - pip
  # NVIDIA ships TensorRT-RTX as wheels only, so pip installs the project and all that it needs.
  - pip:
      - .
