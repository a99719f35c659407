format: 1
project: {name: demo, version: 1.0.0}
platforms: [linux-x86_64]
native: {zlib: zlib=1.3}
providers: {cuda: {architectures: [80], components: []}}
flavors: {cpu: {}, gpu: {providers: [cuda], cuda: [13.0]}}
wheel: {abi: none, pythons: [3.12]}
