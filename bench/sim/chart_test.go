package sim

import (
	"image/color"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	vgdraw "gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

func TestLimitFollowsTheCapacity(t *testing.T) {
	b := backEnd{
		seed: *seed, capacity: 32, latency: 100 * time.Millisecond, spread: 0.3, length: 100 * time.Second, ceiling: usualCeiling,
		overload: refuses, change: period{20 * time.Second, 70 * time.Second}, changeFactor: 0.25,
	}
	var capacity, limit plotter.XYs
	synctest.Test(t, func(*testing.T) {
		start, q := time.Now(), newAdaptiveQueue(client{ceiling: b.ceiling, retry: neverGiveUp})
		done := make(chan score)
		go func() { done <- keepBusy(b, func() gate { return q.Do }) }()
		for {
			select {
			case <-done:
				return
			case <-time.After(200 * time.Millisecond):
				at := time.Since(start)
				capacity = append(capacity, plotter.XY{X: at.Seconds(), Y: float64(b.capacityAt(at))})
				limit = append(limit, plotter.XY{X: at.Seconds(), Y: float64(q.Stats().Limit)})
			}
		}
	})

	near := 0
	for i := range limit {
		if share := limit[i].Y / capacity[i].Y; 0.75 <= share && share <= 1.25 {
			near++
		}
	}
	if near < len(limit)*9/10 {
		t.Errorf("the limit was within a quarter of the capacity at %d of %d times", near, len(limit))
	}
	if *report {
		if err := draw("../adaptive.svg", capacity, limit); err != nil {
			t.Fatal(err)
		}
	}
}

func draw(file string, capacity, limit plotter.XYs) error {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = "seconds", "calls at once"
	p.X.Min, p.Y.Min, p.Y.Max = 0, 0, 40
	p.Legend.Top, p.Legend.Left, p.Legend.XOffs = true, true, 2.2*vg.Inch
	for _, series := range []struct {
		name   string
		points plotter.XYs
		color  color.Color
		width  vg.Length
	}{
		{"capacity of the back end", capacity, color.Gray{190}, 4},
		{"limit in force", limit, color.RGBA{0, 90, 180, 255}, 1},
	} {
		line, err := plotter.NewLine(series.points)
		if err != nil {
			return err
		}
		line.Color, line.Width, line.StepStyle = series.color, series.width, plotter.PostStep
		p.Add(line)
		p.Legend.Add(series.name, line)
	}
	canvas := vgsvg.New(7.5*vg.Inch, 2.4*vg.Inch)
	p.Draw(vgdraw.Crop(vgdraw.New(canvas), 4, -4, 4, -4)) // a margin, for a font that is wider
	var svg strings.Builder
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// The plot names one font, which few readers have. Times has the same widths.
	const font = "font-family:Liberation Serif"
	return os.WriteFile(file, []byte(strings.ReplaceAll(svg.String(), font, font+",Times New Roman,Times,serif")), 0o644)
}
