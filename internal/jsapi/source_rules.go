package jsapi

import (
	"cmp"

	"github.com/dotbus/dotbus/internal/subject"
)

// sourceErrors are the refusals for one kind of fault: the API numbers them
// differently for a mirror and for a source.
type sourceErrors struct {
	name, filterAndTransforms, transformSource, transformDest, overlap, consumer *Error
}

var (
	ofMirror = sourceErrors{ErrMirrorName, ErrMirrorFilterAndTransforms, ErrMirrorTransformSource, ErrMirrorTransformDest, ErrMirrorFiltersOverlap, ErrMirrorConsumer}
	ofSource = sourceErrors{ErrSourceName, ErrSourceFilterAndTransforms, ErrSourceTransformSource, ErrSourceTransformDest, ErrSourceFiltersOverlap, ErrSourceConsumer}
)

func (c *StreamConfig) checkSources(v *verdict) {
	v.invalidStream(c.MirrorDirect && c.Mirror == nil, "stream has no mirror but does have mirror direct")
	for _, s := range c.Subjects {
		v.invalidStream(subject.Contains("$JS.M.>", s) || subject.Contains("$JS.S.>", s), "subjects under $JS.M and $JS.S are kept for mirrors and sources")
	}
	if m := c.Mirror; m != nil {
		v.refuse(c.FirstSeq > 0, ErrMirrorFirstSeq)
		v.refuse(len(c.Subjects) > 0, ErrMirrorWithSubjects)
		v.refuse(len(c.Sources) > 0, ErrMirrorWithSources)
		v.refuse(c.AllowMsgCounter, ErrMirrorCounters)
		v.refuse(c.AllowAtomic, ErrMirrorAtomic)
		v.refuse(c.AllowBatched, ErrMirrorBatched)
		v.refuse(c.AllowMsgSchedules, ErrMirrorSchedules)
		v.refuse(m.OptStartSeq > 0 && m.OptStartTime != nil, ErrMirrorSeqAndTime)
		v.invalidStream(c.SubjectDeleteMarkerTTL > 0, "subject delete markers forbidden on mirrors")
		m.check(v, &ofMirror)
	}
	seen := make(map[string]bool, len(c.Sources))
	for i := range c.Sources {
		s := &c.Sources[i]
		v.refuse(c.AllowMsgSchedules, ErrSourceSchedules)
		s.check(v, &ofSource)
		key := s.Key()
		v.refuse(seen[key], ErrSourceDuplicate)
		seen[key] = true
	}
}

func (s *StreamSource) check(v *verdict, errs *sourceErrors) {
	v.err = cmp.Or(v.err, CheckTime("opt_start_time", s.OptStartTime))
	v.refuse(CheckStreamName(s.Name) != nil, errs.name)
	v.refuse(s.FilterSubject != "" && len(s.SubjectTransforms) > 0, errs.filterAndTransforms)
	v.refusef(s.FilterSubject != "" && !subject.ValidPattern(s.FilterSubject), errs.transformSource, "invalid subject %s", s.FilterSubject)
	v.refusef(len(s.SubjectTransforms) > MaxSubjects, errs.transformSource, "more than %d transforms", MaxSubjects)
	if v.err != nil {
		return
	}
	for i := range s.SubjectTransforms {
		s.SubjectTransforms[i].check(v, errs.transformSource, errs.transformDest)
	}
	_, _, found := findPair(s.Filters(), oneContainsOther)
	v.refuse(found, errs.overlap)
	if e := s.External; e != nil {
		v.refusef(e.APIPrefix != "" && !subject.ValidLiteral(e.APIPrefix), ErrStreamConfig, "stream external api prefix %q must be a valid subject without wildcards", e.APIPrefix)
		v.refuse(e.DeliverPrefix != "" && !subject.ValidLiteral(e.DeliverPrefix), ErrExternalDeliverWildcard)
	}
	if c := s.Consumer; c != nil {
		v.refuse(CheckConsumerName(c.Name) != nil || !subject.ValidLiteral(c.DeliverSubject), errs.consumer)
		v.refusef(s.OptStartSeq > 0 || s.OptStartTime != nil || s.FilterSubject != "", errs.consumer, ": set the start and the filter on the consumer")
	}
}

// Filters returns the subjects that s reads. None means every message.
func (s *StreamSource) Filters() []string {
	if s.FilterSubject != "" {
		return []string{s.FilterSubject}
	}
	var filters []string
	for _, t := range s.SubjectTransforms {
		filters = append(filters, t.Filter())
	}
	return filters
}

func oneContainsOther(a, b string) bool { return subject.Contains(a, b) || subject.Contains(b, a) }
