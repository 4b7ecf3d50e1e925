version: 2
tiles:
  any_layout: {kernel: sweep, params: {KThreadSliceSize: 2}}
