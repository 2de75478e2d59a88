module github.com/dotbus/dotbus/bench

go 1.26
