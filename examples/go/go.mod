module takeback

go 1.19
