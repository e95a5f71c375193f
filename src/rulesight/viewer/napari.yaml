name: rulesight
display_name: rulesight
categories: [Segmentation, Measurement]
contributions:
  commands:
    - id: rulesight.widget
      title: Find objects
      python_name: rulesight.viewer.widget:FindObjects
    - id: rulesight.read
      title: Open results or microscope files
      python_name: rulesight.viewer.reader:reader_for
  widgets:
    - command: rulesight.widget
      display_name: Find objects
  readers:
    - command: rulesight.read
      # napari reads other files by itself, and would ask each time which reader to take.
      filename_patterns: ["*.nd2", "*.lif", "*.czi"]
      accepts_directories: true
