module agent

go 1.26.0

replace chidori.invalid/chidori => ../../../../../go

require chidori.invalid/chidori v0.0.0-00010101000000-000000000000

require (
	github.com/google/jsonschema-go v0.4.3 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.48.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260817212433-ac3dfec99bb1 // indirect
	google.golang.org/grpc v1.85.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)
