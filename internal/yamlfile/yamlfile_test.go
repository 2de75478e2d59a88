package yamlfile_test

import (
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/yamlfile"
)

func TestWorkAndErrorsAreBounded(t *testing.T) {
	var file struct{ Numbers []int }
	for _, item := range []string{"1,", "- ", "[", "\r"} {
		err := yamlfile.Decode("f", []byte("numbers: ["+strings.Repeat(item, 1_000_001)), &file)
		if err == nil || !strings.Contains(err.Error(), "more than 1000000 lines and list items") {
			t.Errorf("a million of %q: %.200v", item, err)
		}
	}
	err := yamlfile.Decode("f", []byte("numbers: ["+strings.Repeat("a,", 500)+"]"), &file)
	if err == nil || strings.Count(err.Error(), "f:1:") != 100 {
		t.Errorf("500 mistakes: %.200v", err)
	}
}
