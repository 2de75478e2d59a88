package dotbus_test

import (
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus"
)

// A service inside the program answers a client that comes over TCP.
func Example() {
	server, err := dotbus.Start(dotbus.Options{})
	check(err)

	service, err := nats.Connect("", nats.InProcessServer(server), nats.Timeout(time.Minute))
	check(err)
	_, err = service.Subscribe("greet.*", func(m *nats.Msg) {
		check(m.Respond([]byte("hello, " + m.Subject[len("greet."):])))
	})
	check(err)
	check(service.Flush())

	client, err := nats.Connect(server.URL(), nats.Timeout(time.Minute))
	check(err)
	answer, err := client.Request("greet.world", nil, time.Minute)
	check(err)
	fmt.Println(string(answer.Data))

	client.Close()
	service.Close()
	check(server.Stop())
	// Output: hello, world
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
