# Stubs for the Go and TypeScript examples, made by local plugins: `scripts/build-example-clients` installs and runs them.
# Python's are committed, and come from `make stubs`.
version: v2
clean: true
plugins:
  - local: protoc-gen-go
    out: examples/go/gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: examples/go/gen
    opt: paths=source_relative
  - local: examples/typescript/node_modules/.bin/protoc-gen-ts_proto
    out: examples/typescript/gen
    strategy: all
    opt: [outputServices=grpc-js, env=node, esModuleInterop=true, importSuffix=.js]
