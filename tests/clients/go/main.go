// Writes a record, and prints what a group reads. Takes a client, a broker, a topic and a Kafka release.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/Shopify/sarama"
	kafka "github.com/segmentio/kafka-go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type firstRecord struct{ done context.CancelFunc }

func (firstRecord) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (firstRecord) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (first firstRecord) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(string(message.Value))
		session.MarkMessage(message, "")
		first.done()
	}
	return nil
}

func withSarama(brokers []string, topic string, release string) {
	config := sarama.NewConfig()
	version, err := sarama.ParseKafkaVersion(release)
	check(err)
	config.Version = version
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	producer, err := sarama.NewSyncProducer(brokers, config)
	check(err)
	_, _, err = producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder("hello")})
	check(err)
	group, err := sarama.NewConsumerGroup(brokers, topic, config)
	check(err)
	running, done := context.WithCancel(context.Background())
	check(group.Consume(running, []string{topic}, firstRecord{done}))
	check(group.Close())
}

// Debian's kafka-go has only the old message format, so it gets no further than this.
func withKafkaGo(brokers []string, topic string) {
	writer := kafka.NewWriter(kafka.WriterConfig{Brokers: brokers, Topic: topic, BatchSize: 1, MaxAttempts: 1})
	check(writer.WriteMessages(context.Background(), kafka.Message{Value: []byte("hello")}))
}

func main() {
	client, brokers, topic, release := os.Args[1], os.Args[2:3], os.Args[3], os.Args[4]
	if client == "sarama" {
		withSarama(brokers, topic, release)
	} else {
		withKafkaGo(brokers, topic)
	}
}
