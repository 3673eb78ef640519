# In the project folder: conda env create -f environment.yml
name: gpu-memory-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - .[handouts]
      - .[cuda12] ; sys_platform != "darwin"
