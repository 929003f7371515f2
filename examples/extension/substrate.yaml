units:
  length: {m: 1, km: 1000, ft: 0.3048}

freeze:
  tools: [length.*]
