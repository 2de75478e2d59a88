package jsapi

import (
	"fmt"

	"github.com/dotbus/dotbus/internal/subject"
)

// A subject in a request's body is not held to the length of a protocol line. These bound
// what comparing a config's subjects in pairs, indexing them and applying its transforms can cost.
const (
	maxSubjectBytes = 4 << 10
	maxConfigTokens = 32 << 10 // in all the subjects of one config
	maxDestTokens   = 64
)

// subjectTally measures the subjects of one config. fault says why they are too much.
type subjectTally struct {
	tokens int
	fault  string
}

func (t *subjectTally) add(subjects ...string) {
	for _, s := range subjects {
		if s == "" {
			continue
		}
		if t.tokens += subject.CountTokens(s); len(s) > maxSubjectBytes {
			t.fault = fmt.Sprintf("a subject may have at most %d bytes", maxSubjectBytes)
		} else if t.tokens > maxConfigTokens && t.fault == "" {
			t.fault = fmt.Sprintf("the subjects may have at most %d tokens in all", maxConfigTokens)
		}
	}
}

func (t *subjectTally) addTransform(source, destination string) {
	if t.add(source, destination); subject.CountTokens(destination) > maxDestTokens {
		t.fault = fmt.Sprintf("a destination may have at most %d tokens", maxDestTokens)
	}
}

func (c *StreamConfig) checkSubjectSizes(v *verdict) {
	var t subjectTally
	t.add(c.Subjects...)
	if s := c.SubjectTransform; s != nil {
		t.addTransform(s.Source, s.Destination)
	}
	if r := c.Republish; r != nil {
		t.addTransform(r.Source, r.Destination)
	}
	for _, source := range c.Origins() {
		t.add(source.FilterSubject)
		for _, s := range source.SubjectTransforms {
			t.addTransform(s.Source, s.Destination)
		}
		v.refusef(len(source.SubjectTransforms) > MaxSubjects, ErrStreamConfig, "a source may have at most %d transforms", MaxSubjects)
	}
	v.invalidStream(t.fault != "", t.fault)
}

func (c *ConsumerConfig) checkSubjectSizes(v *verdict) {
	var t subjectTally
	t.add(c.FilterSubjects...)
	t.add(c.FilterSubject, c.DeliverSubject, c.DeliverGroup)
	v.refusef(t.fault != "", ErrConsumerCreate, "%s", t.fault)
}
