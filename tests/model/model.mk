# The model check, included by the Makefile. See docs/sharing.md.

SAFEGUARDS := SCAN TABLE_CHECK PIN_FENCE RECLAIM_FENCE
MODEL      := $(BUILD)/tests/model
WEAKENED   := $(SAFEGUARDS:%=$(MODEL)/WITHOUT_%/report)

.PHONY: model

# A verifier exits with 0 whatever it finds, and says "errors: 0" of a search that it cut short.
model: $(MODEL)/WHOLE/report $(WEAKENED)
	grep -q 'errors: 0' $< && ! grep -Eq 'too small|not completed' $< || { cat $<; exit 1; }
	echo "The protocol holds in all$$(sed -n 's/ *\( [0-9]* states\), stored.*/\1/p' $<)"
	set -e; for name in $(SAFEGUARDS); do \
	    grep -q '^pan:1: assertion violated' $(MODEL)/WITHOUT_$$name/report || \
	        { echo "The model does not notice the lack of $$name"; exit 1; }; \
	    echo "It fails without $$name"; \
	done

$(MODEL)/%/report: tests/model/pins.pml | packages
	mkdir -p $(@D) && cd $(@D) && cp $(abspath $<) . && spin -D$* -a $(<F) && \
	    $(CC) -w -DSAFETY pan.c -o pan && ./pan -m100000 -w22 > $(@F)
